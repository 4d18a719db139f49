import pytest

from preprocessing_helpers import FilePreprocessor


@pytest.fixture
def preprocessor(tmp_path):
    return FilePreprocessor(tmp_path)
