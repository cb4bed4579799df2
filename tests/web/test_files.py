from dataclasses import replace

from tests.factories import make_airing
from tests.web.test_browser import expect, page  # noqa: F401
from vcdstream.model.match_policy import MatchPolicy
from vcdstream.model.verdicts import Verdict
from vcdstream.store.processed_files import FileEdition, ProcessedFileStore


def store_matched_file(store, path, *, has_matches=True):
    airing = replace(
        make_airing(id="found", metadata={"label": "Acme"}), started_at=None, ended_at=None
    )
    verdict = Verdict(path, "clean", seconds=airing.source_end + 10, finished_at=1)
    verdict = verdict.with_airings([airing], MatchPolicy(), store.shelf)
    verdict = verdict if has_matches else replace(verdict, matches=())
    ProcessedFileStore(store.redis).set_edition(path, FileEdition(0, 0, []))
    store.log.write_results(path, [airing], run="r", found_by="file", edition="0", verdict=verdict)


def test_verdicts_are_filtered_and_paged_newest_first(api, store):
    store_matched_file(store, "/in/a.mp4")
    for name in "bcd":
        verdict = Verdict(f"/in/{name} .mp4", "clean", finished_at=2.5)
        store.log.write_results(verdict.path, run="", verdict=verdict)
    first = api.get("files", params={"limit": 2}).json()
    second = api.get("files", params={"limit": 2, "cursor": first["cursor"]}).json()
    assert [item["path"][4] for item in first["items"] + second["items"]] == list("dcba")
    assert second["cursor"] is None
    for query in ({"outcome": "matched"}, {"search": "ACME"}):
        assert api.get("files", params=query).json()["items"] == second["items"][1:]
    assert api.get("files", params={"cursor": "x"}).status_code == 422


def test_verdict_of_an_earlier_release_is_corrected(api, store):
    store_matched_file(store, "/in/a.mp4", has_matches=False)
    store.log.set_review("found", "rejected")
    [record] = api.get("files").json()["items"]
    assert (record["outcome"], record["airings"], record["revision"]) == ("clean", 0, 1)


def test_console_opens_a_match_and_shows_the_corrected_verdict(api, store, page):  # noqa: F811
    store_matched_file(store, "/in/<b>upload.mp4")
    page.goto(f"{api.root}/files")
    row = page.locator("tbody tr")
    expect(row).to_contain_text("<b>upload.mp4")
    expect(row).to_contain_text("Matched")
    row.get_by_role("button", name="Open").click()
    page.get_by_role("button", name="Reject").click()
    expect(row).to_contain_text("Clean")
