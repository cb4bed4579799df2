import json

from typer.testing import CliRunner

from vcdstream_daemon.cli.schedules import app

SCHEDULE = "reference,date,time,price\nad,2099-03-01,18:00-19:00,100\nad,2099-03-02,07:00,50\n"


def test_schedule_is_stored_listed_and_removed_through_the_api(api):
    response = api.put("/schedules/acme/march?source=tv&timezone=Asia/Tokyo", content=SCHEDULE)
    assert response.json()["added"] == 2
    [schedule] = api.get("/schedules").json()
    assert (schedule["name"], schedule["statuses"]) == ("acme/march", {"pending": 2})
    page = api.get("/schedules/acme/march?offset=1").json()
    [booking] = page["items"]
    assert (page["total"], booking["slot_start"]) == (2, "2099-03-01T22:00:00.000Z")
    assert booking["details"] == {"price": "50"}
    assert api.delete("/schedules/acme/march").status_code == 204
    assert api.get("/schedules/acme/march").status_code == 404


def test_commands_replace_a_schedule_only_with_a_valid_file(store, tmp_path):
    def run_command(*arguments):
        variables = {"VCDSTREAM_REDIS_URL": store.url, "VCDSTREAM_TIMEZONE": "UTC"}
        return CliRunner().invoke(app, list(map(str, arguments)), env=variables)

    path = tmp_path / "march.csv"
    path.write_text(SCHEDULE)
    assert "line 2: the source is missing" in str(run_command("add", path).exception)
    assert "2 added, 0 kept, 0 removed" in run_command("add", path, "--source", "tv").stdout
    path.write_text(SCHEDULE.replace("07:00", "08:00"))
    assert "1 added, 1 kept, 1 removed" in run_command("add", path, "--source", "tv").stdout
    path.write_text(SCHEDULE.replace("07:00", "soon"))
    assert run_command("add", path, "--source", "tv").exit_code == 1
    assert run_command("list").stdout == "march  2099-03-01 to 2099-03-02  2 pending\n"
    assert "2099-03-02 08:00:00 UTC  tv  ad  pending" in run_command("list", "march").stdout
    assert json.loads(run_command("list", "--json").stdout)["statuses"] == {"pending": 2}
    assert run_command("remove", "march").exit_code == 0
    assert "no stored schedule is named" in str(run_command("remove", "march").exception)
