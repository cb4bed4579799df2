"""A stored schedule against a live source, with e-mail and chat servers on loopback."""

import time
from datetime import UTC, datetime

from tests.app.harness import DaemonProcess, LoopingChannel, open_private_store
from tests.benchmarks.sender import serve_channels
from tests.delivery.smtp_server import SmtpServer
from tests.delivery.webhook_server import WebhookServer
from tests.footage import make_clip_file, make_feed_file
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream_daemon.bookings.schedules import store_schedule
from vcdstream_daemon.settings import load_settings


class InterruptibleChannel(LoopingChannel):
    is_down = False

    def play(self, connection, stop):
        channel = self

        class StopCondition:
            def wait(self, seconds):
                return stop.wait(seconds) or channel.is_down

        if not self.is_down:
            super().play(connection, StopCondition())


def test_one_message_for_a_miss_and_one_for_an_outage_across_a_restart(data_dir, tmp_path):
    def add_schedule(name, *spots):
        rows = [f"tv,{id},{datetime.fromtimestamp(at, UTC):%F,%T}" for id, at in spots]
        path = tmp_path / "schedule.csv"
        path.write_text("\n".join(["source,reference,date,time", *rows]))
        store_schedule(load_settings(timezone="UTC"), store, path, name)

    channel = InterruptibleChannel(make_feed_file(2, generate_clip(1, 6), 22, suffix=".ts"))
    with (
        open_private_store(data_dir) as store,
        SmtpServer() as smtp,
        WebhookServer(lambda _: 200) as chat,
        serve_channels({"tv": channel}) as [source],
    ):
        for seed, id in enumerate(["shown", "absent"], 1):
            Library(store.shelf).add(make_clip_file(seed, 6), id)
        chat_url = f"mmost://127.0.0.1:{chat.server_port}/secrettoken"
        arguments = data_dir, source, "--notify", smtp.url, "--notify", chat_url
        settings = {"booking_tolerance": "2s", "evidence": "false", "lookback_days": 0}

        with DaemonProcess(*arguments, **settings) as daemon:
            started_at = daemon.wait_until(lambda: channel.started_at)
            add_schedule("first", ("shown", started_at + 2), ("absent", started_at + 6))
            daemon.wait_until(lambda: smtp.subjects and chat.requests.queue)
            assert time.time() - (started_at + 6) < 60
            assert store.bookings.count_statuses("first") == {"aired": 1, "missed": 1}
            channel.is_down = True
            add_schedule("second", *(("absent", time.time() + delay) for delay in (2, 3, 4)))
            daemon.wait_until(lambda: len(smtp.subjects) == 2)
            assert daemon.get_metric("booking_settlements_total", status="missed") == 1
            daemon.process.terminate()
            assert daemon.process.wait(60) == 0
            first_log = daemon.log

        with DaemonProcess(*arguments, **settings) as daemon:
            daemon.wait_until(lambda: any(s.state == "down" for s in store.live.list_statuses()))
            channel.is_down = False
            daemon.wait_until(lambda: len(smtp.subjects) >= 3 and len(chat.requests.queue) >= 3)
            assert store.bookings.count_statuses("second") == {"not monitored": 3}
            assert daemon.get_metric("bookings", status="missed") == 1
            assert "secrettoken" not in first_log + daemon.log + daemon.http_get("/metrics").text

    expected = ["Missed: absent on tv", "Down: tv", "Up again: tv"]
    assert smtp.subjects == expected
    assert [request.record["text"].splitlines()[0] for request in chat.requests.queue] == expected
