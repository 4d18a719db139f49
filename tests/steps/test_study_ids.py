from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.config.study import StudyConfig
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.steps.study_plan import plan_studies


@given(st.lists(st.text(min_size=1, max_size=120), min_size=1, max_size=8, unique=True))
def test_plan_studies_gives_any_site_names_safe_and_distinct_ids(sites):
    config = StudyConfig(data="d.csv", group="g", score="y", scale={"min": 1, "max": 5})
    site_results = [PreprocessingResult(failure="unread", split_value=site) for site in sites]
    studies = plan_studies({"s": config, "S": config}, [site_results, site_results])
    study_ids = [results.study_id for _, results in studies]
    assert len({study_id.casefold() for study_id in study_ids}) == 2 * len(sites)
    for study_id in study_ids:
        assert len(study_id.encode()) < 200
        assert all(character.isalnum() or character in "._-" for character in study_id)
