"""Only the user's browser can use the server, and it serves only a project's results.

Every request goes to the server that the fixture `server` starts on the loopback address.
"""

import io
import zipfile
from http import HTTPStatus

import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from beyondmeans.app.access_control import MAX_UPLOAD_BYTES

CAN_OPEN_WEBSOCKET_SCRIPT = """url => new Promise(resolve => {
    const socket = new WebSocket(url);
    socket.onopen = () => resolve(true);
    socket.onerror = () => resolve(false);
})"""
UPLOAD_PATH = "/session/1/upload/1"
MARKUP = "<img src=x onerror=alert(1)>"

TABLE_FILES = {"results/summary.csv"}
FIGURE_FILES = {"reports/figures/a/groups.svg"}
PROJECT_FILES = TABLE_FILES | FIGURE_FILES | {"config/config.yaml", "reports/index.html"}
DATA_FILES = {"data/rows.csv", "results/joined.csv"}


@pytest.fixture(scope="module")
def project(server):
    """A project with dummy results, a data file among them, and links to a file outside it."""
    config_text = "studies: {a: {data: ../data/rows.csv, join: {data: ../results/joined.csv}}}"
    project = server.create_project("access-control", config_text)
    for relative_path in [
        "reports/index.html",
        "reports/figures/a/groups.svg",
        "results/summary.csv",
        "results/joined.csv",
        "results/.cache/a.csv",
        "data/unused.csv",
    ]:
        path = project.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(relative_path)
    outside_path = server.directory / "outside.csv"
    outside_path.write_text("outside the project")
    for directory in ("reports", "results"):
        (project.directory / directory / "link.csv").symlink_to(outside_path)
    return project


@pytest.fixture(params=["/", "/static/app.js", "/reports/{}/index.html", "/download/{}/tables"])
def route_path(request, project):
    """The path of one valid request to each kind of route."""
    return request.param.format(project.key)


@pytest.fixture
def cookie(server):
    """The authentication cookie, as `name=value`."""
    return server.send_request("/static/app.js").headers["set-cookie"].partition(";")[0]


def get_websocket_url(server, with_token):
    url = f"ws://{server.host}/websocket/"
    return f"{url}?token={server.token}" if with_token else url


def assert_forbidden(response):
    assert response.status == HTTPStatus.FORBIDDEN
    assert "set-cookie" not in response.headers


def test_serve_app_listens_only_on_the_loopback_address(server):
    connections = psutil.Process(server.process.pid).net_connections()
    listeners = [connection for connection in connections if connection.status == "LISTEN"]
    assert [listener.laddr.ip for listener in listeners] == ["127.0.0.1"]


def test_middleware_accepts_the_token_and_sets_an_http_only_cookie(server, route_path):
    response = server.send_request(route_path)
    assert response.status == HTTPStatus.OK
    assert "HttpOnly" in response.headers["set-cookie"]


def test_middleware_accepts_the_cookie(server, route_path, cookie):
    response = server.send_request(route_path, with_token=False, headers={"Cookie": cookie})
    assert response.status == HTTPStatus.OK


@pytest.mark.parametrize("query", ["", "?token=wrong%C3%A9"])
def test_middleware_rejects_a_missing_or_wrong_token(server, route_path, query):
    assert_forbidden(server.send_request(route_path + query, with_token=False))


def test_middleware_rejects_a_wrong_cookie(server, route_path, cookie):
    headers = {"Cookie": cookie.partition("=")[0] + "=wrong"}
    assert_forbidden(server.send_request(route_path, with_token=False, headers=headers))


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example"])
def test_middleware_rejects_a_foreign_host_header(server, route_path, host):
    assert_forbidden(server.send_request(route_path, headers={"Host": host}))


def test_middleware_rejects_a_foreign_origin_header(server, route_path):
    assert_forbidden(server.send_request(route_path, headers={"Origin": "http://127.0.0.1:1"}))


def test_middleware_rejects_a_post_without_an_origin_header(server, route_path):
    assert_forbidden(server.send_request(route_path, "POST"))


def test_middleware_accepts_a_same_origin_websocket_with_the_token(server):
    url = get_websocket_url(server, with_token=True)
    with connect(url, origin=server.origin, proxy=None) as websocket:
        assert "sessionId" in websocket.recv()


def test_middleware_rejects_a_websocket_without_the_token(server):
    with pytest.raises(InvalidStatus, match="403"):
        connect(get_websocket_url(server, with_token=False), origin=server.origin, proxy=None)


@pytest.mark.parametrize("origin", ["http://a.example", None])
def test_middleware_rejects_a_websocket_with_a_foreign_or_missing_origin(server, origin):
    with pytest.raises(InvalidStatus, match="403"):
        connect(get_websocket_url(server, with_token=True), origin=origin, proxy=None)


def test_middleware_rejects_an_oversized_upload_before_its_body(server):
    headers = {"Origin": server.origin, "Content-Length": str(MAX_UPLOAD_BYTES + 1)}
    response = server.send_request(UPLOAD_PATH, "POST", headers=headers)
    assert response.status == HTTPStatus.CONTENT_TOO_LARGE
    assert b"500 MB" in response.body


def test_middleware_rejects_an_upload_of_undeclared_size(server):
    headers = {"Origin": server.origin, "Transfer-Encoding": "chunked"}
    response = server.send_request(UPLOAD_PATH, "POST", headers=headers)
    assert response.status == HTTPStatus.LENGTH_REQUIRED


@pytest.mark.parametrize(
    "path_template",
    ["../data/rows.csv", "%2e%2e/%2e%2e/outside.csv", "link.csv", "{root}/outside.csv", "%00"],
)
def test_report_route_serves_no_file_outside_the_reports(server, project, path_template):
    path = path_template.format(root=server.directory)
    assert server.send_request(f"/reports/{project.key}/{path}").status == HTTPStatus.NOT_FOUND


@pytest.mark.parametrize(
    ("kind", "expected_files"),
    [
        ("tables", TABLE_FILES),
        ("figures", FIGURE_FILES),
        ("project", PROJECT_FILES - {"config/config.yaml"}),  # an invalid config is not shared
        ("project-with-data", PROJECT_FILES | DATA_FILES),
    ],
)
def test_download_route_includes_data_only_on_request(server, project, kind, expected_files):
    body = server.send_request(f"/download/{project.key}/{kind}").body
    assert set(zipfile.ZipFile(io.BytesIO(body)).namelist()) == expected_files


@pytest.mark.browser
def test_middleware_rejects_a_browser_without_the_token(server, driver):
    assert driver.page.goto(server.origin).status == HTTPStatus.FORBIDDEN
    url = get_websocket_url(server, with_token=False)
    assert not driver.page.evaluate(CAN_OPEN_WEBSOCKET_SCRIPT, url)


@pytest.mark.browser
def test_middleware_needs_the_token_only_in_the_first_url(server, driver):
    driver.open_start_page(server)
    assert "token" not in driver.page.url
    assert driver.page.reload().status == HTTPStatus.OK
    url = get_websocket_url(server, with_token=False)
    assert driver.page.evaluate(CAN_OPEN_WEBSOCKET_SCRIPT, url)


@pytest.mark.browser
def test_middleware_rejects_a_websocket_from_a_page_of_another_origin(server, driver):
    driver.open_start_page(server)
    # The same server under its other name is a different origin.
    driver.page.goto(server.origin.replace("127.0.0.1", "localhost"))
    url = get_websocket_url(server, with_token=True)
    assert not driver.page.evaluate(CAN_OPEN_WEBSOCKET_SCRIPT, url)


@pytest.mark.browser
def test_file_input_rejects_an_oversized_file_without_sending_it(server, driver, tmp_path):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    driver.open_start_page(server)
    driver.upload_first_file(path)
    expect(driver.page.get_by_role("alert")).to_contain_text("at most 500 MB")
    assert not [url for url in driver.requested_urls if "upload" in url]


@pytest.mark.browser
def test_project_page_escapes_markup_in_labels_and_column_names(server, driver, rows):
    rows = rows.with_columns(rows["arm"].replace("control", MARKUP)).rename({"town": f"{MARKUP}."})
    keys = "{data: ../data/rows.csv, group: arm, score: q2, scale: {min: 1, max: 4}}"
    project = server.create_project("markup", f"studies: {{'{MARKUP}': {keys}}}", rows)

    # Display the markup in a histogram, a dropdown, a dialog, an entry, an error and a table.
    driver.open_project(server, project)
    expect(driver.check_tab.locator("figcaption").first).to_contain_text(MARKUP)
    driver.select_field_option("group", MARKUP)
    expect(driver.check_tab).to_contain_text("in 4 groups")
    driver.click_button("Comparisons and estimates")
    driver.click_button("Add a comparison")
    driver.select_dialog_option("Compare these", f"arm: {MARKUP}")
    driver.select_dialog_option("With these", "arm: treated")
    driver.save_dialog()
    expect(driver.get_field("contrasts")).to_contain_text(f"{MARKUP} vs treated")
    driver.select_layout("items")
    driver.select_field_option("items", "age")
    expect(driver.check_tab.get_by_role("alert")).to_be_visible()
    driver.select_tab("Columns")
    expect(driver.page.locator("#columns")).to_contain_text(f"{MARKUP}, treated")

    assert not [url for url in driver.requested_urls if url.endswith("/x")]
    assert driver.page.locator("img").count() == 1  # the logo
