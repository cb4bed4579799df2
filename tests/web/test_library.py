import io
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import av
import psutil
import pytest

from tests.app.harness import wait_until
from tests.factories import make_reference
from vcdstream.media.synthetic import concatenate_clips, generate_clip, write_clip

JOB_MODULE = "vcdstream_daemon.runtime.subprocess_worker"


def test_a_reference_from_upload_to_removal(api, store, data_dir, tmp_path):
    path = "references/spring%2Fcaf%C3%A9"
    ad, other = (
        write_clip(generate_clip(n, 4), tmp_path / f"{n}.mp4").read_bytes() for n in (1, 2)
    )
    added = api.put(path, params={"filename": "../../ad.mp4"}, content=ad).json()
    assert (added["outcome"], added["reference"]["id"]) == ("added", "spring/café")
    original = Path(added["reference"]["path"])
    assert api.put(path, content=other).status_code == 409
    assert list(data_dir.glob("uploads/*/*")) == [original]

    feed = write_clip(
        concatenate_clips(generate_clip(3, 2), generate_clip(1, 4)), tmp_path / "feed.ts"
    ).read_bytes()
    result = api.post("checks", params={"filename": "feed.ts"}, content=feed).json()
    [airing], verdict = result["items"], result["verdict"]
    assert (verdict["path"], verdict["outcome"]) == ("feed.ts", "matched")
    assert verdict["matches"][0]["airing_ids"] == [airing["id"]]
    assert (airing["source"], airing["reference"]) == ("feed.ts", "spring/café")
    assert airing["source_start"] == pytest.approx(2, abs=0.2)
    assert store.log.count_entries() == 0

    original.rename(tmp_path / "moved")
    with av.open(io.BytesIO(api.get("previews/spring%2Fcaf%C3%A9").content)) as proxy:
        assert len(list(proxy.decode(video=0))) == pytest.approx(100, abs=3)
    assert api.delete(path).status_code == 204
    assert not list(data_dir.glob("uploads/*"))


def test_non_media_upload_is_refused_with_its_filename(api, data_dir):
    response = api.put("references/notes", params={"filename": "notes.txt"}, content=b"hello")
    assert response.status_code == 422
    assert response.json()["detail"].startswith("notes.txt: ")
    assert not list(data_dir.glob("uploads/*"))


def test_a_check_is_killed_when_its_client_disconnects(api, data_dir):
    def find_job_processes():
        return [c for c in psutil.Process().children() if JOB_MODULE in c.cmdline()]

    client = HTTPConnection(api.base_url.host, api.base_url.port)
    client.request("POST", "/api/v1/checks", b"x")
    [job_process] = wait_until(find_job_processes)
    job_process.suspend()  # As a decoder that hangs.
    client.close()
    wait_until(lambda: not list(data_dir.glob("uploads/*")))
    assert not job_process.is_running()


def test_editing_changes_all_or_nothing_and_never_a_users_file(api, store, tmp_path):
    user_file = tmp_path / "own.mp4"
    user_file.touch()
    store.shelf.put_reference(replace(make_reference(), path=str(user_file)), {}, None)
    refused = api.patch("references/ad", json={"metadata": {"a": "b"}, "excluded": [[40, 50]]})
    assert "30" in refused.json()["detail"]
    assert store.shelf.get_reference("ad").metadata == {}
    api.patch("references/ad", json={"metadata": {" client ": "<b>"}, "excluded": [[25, 30]]})
    stored = api.get("references/ad").json()
    assert (stored["metadata"], stored["excluded"]) == ({"client": "<b>"}, [[25, 30]])
    assert api.delete("references/ad").is_success
    assert user_file.exists()


def test_the_list_is_searched_and_paged(api, store):
    for number in range(5):
        client = "Fizz Drinks" if number else "Other"
        store.shelf.put_reference(
            make_reference(f"ad{number}", metadata={"client": client}), {}, None
        )
    query = {"search": "drinks AD", "limit": 3}
    first = api.get("references", params=query).json()
    last = api.get("references", params=query | {"cursor": first["cursor"]}).json()
    assert [item["id"] for item in first["items"] + last["items"]] == ["ad1", "ad2", "ad3", "ad4"]
    assert (last["total"], last["cursor"]) == (4, None)
