from hypothesis import given, settings
from hypothesis import strategies as st

from vcdstream_daemon.delivery.schedule import (
    MAX_RECEIVER_BACKOFF_SECONDS,
    MAX_SUBJECT_BACKOFF_SECONDS,
    DeliverySchedule,
    PendingDelivery,
)


def build_schedule(subjects, backoffs=None):
    schedule = DeliverySchedule(backoffs or {})
    for index, subject in enumerate(subjects):
        schedule.add_delivery(PendingDelivery(str(index), subject))
    return schedule


def drain_schedule(schedule, now):
    sent_indices = []
    while delivery := schedule.get_due_delivery(now):
        sent_indices.append(int(delivery.entry_id))
        schedule.mark_delivered()
    return sent_indices


def test_records_are_sent_in_stream_order_without_failures():
    assert drain_schedule(build_schedule("abab" * 4), 0) == list(range(16))


def test_rejected_record_delays_only_its_subject():
    schedule = build_schedule("abab")
    schedule.mark_failed(100, is_unavailable=False)
    assert drain_schedule(schedule, 100) == [1, 3]
    assert drain_schedule(schedule, 101) == [0, 2]


def test_unavailable_receiver_delays_all_subjects():
    schedule = build_schedule("ab")
    schedule.mark_failed(100, is_unavailable=True)
    assert drain_schedule(schedule, 100.9) == []
    assert sorted(drain_schedule(schedule, 101)) == [0, 1]


def test_backoff_doubles_up_to_its_maximum():
    schedule = build_schedule("a")
    retry_times = [schedule.mark_failed(0, is_unavailable=False)["a"].retry_at for _ in range(2000)]
    assert retry_times[:11] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert retry_times[-1] == 300


def test_receiver_backoff_limits_the_delay_of_new_subjects():
    schedule = build_schedule("a")
    for _ in range(50):
        schedule.mark_failed(0, is_unavailable=True)
    schedule.add_delivery(PendingDelivery("1", "b"))
    assert drain_schedule(schedule, MAX_RECEIVER_BACKOFF_SECONDS) == [1]


def test_schedule_resumes_from_stored_backoffs():
    schedule = build_schedule("a")
    schedule.mark_failed(0, is_unavailable=True)
    restarted = build_schedule("ab", schedule.mark_failed(1, is_unavailable=True))
    assert restarted.get_due_delivery(2.9) is None
    assert restarted.get_due_delivery(3) == PendingDelivery("1", "b")


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["a", "b", "c", "accept", "reject", "unavailable", "wait"]), max_size=80
    )
)
def test_each_record_is_delivered_once_in_subject_order_despite_failures(steps):
    schedule, now, added, arrived = DeliverySchedule({}), 0, [], []
    for step in steps:
        if len(step) == 1:
            added.append(step)
            schedule.add_delivery(PendingDelivery(str(len(added) - 1), step))
        elif step == "wait":
            now += 2
        elif delivery := schedule.get_due_delivery(now):
            if step == "accept":
                arrived.append(int(delivery.entry_id))
                schedule.mark_delivered()
            else:
                schedule.mark_failed(now, is_unavailable=step == "unavailable")
    arrived += drain_schedule(schedule, now + MAX_SUBJECT_BACKOFF_SECONDS)
    for subject in "abc":
        expected = [index for index, name in enumerate(added) if name == subject]
        assert [index for index in arrived if added[index] == subject] == expected
