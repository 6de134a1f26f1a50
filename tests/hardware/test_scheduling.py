from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitkiln.errors import InputError
from bitkiln.hardware.scheduling import Task, schedule


def thesis_tasks(version):
    """The latencies of Fragkiadakis Theodorouleas (2018), 5.4, on a unit per layer and predictor.

    The first predictor's update is inferred from V1's total. The updates that the thesis gives no
    latency for are off the critical path, and left out.
    """
    tasks = [
        Task("forward1", 81_371, "layer1"),
        Task("forward2", 77_659, "layer2", ("forward1",)),
        Task("forward3", 5_989, "layer3", ("forward2",)),
        Task("loss", 363, "loss", ("forward3",)),
        Task("backward3", 5_971, "layer3", ("loss",)),
        Task("backward2", 75_076, "layer2", ("backward3",)),
    ]
    gradients = ()
    if version != 1:
        tasks.append(Task("backward1", 82_179, "layer1", ("backward2",)))
        gradients += ("backward1",)
    if version != 0:
        tasks += [
            Task("predict1", 166_555, "predictor1", ("forward1",)),
            Task("predict2", 46_427, "predictor2", ("forward2",)),
            Task("synthetic_backward1", 82_179, "layer1", ("predict1",)),
            Task("synthetic_backward2", 75_076, "layer2", ("predict2",)),
            Task("update_predictor1", 302_358, "predictor1", ("predict1", "backward2")),
        ]
        gradients += ("synthetic_backward1",)
    return [*tasks, Task("update1", 141_186 if version else 81_371, "layer1", gradients)]


@pytest.mark.parametrize(("version", "cycles"), [(0, 409_979), (1, 550_284), (2, 551_973)])
def test_the_intervals_of_the_thesis(version, cycles):
    assert schedule(thesis_tasks(version)).cycles == cycles


def test_the_events_on_the_timelines_of_the_thesis():
    v1, v2 = (schedule(thesis_tasks(version)).slots for version in (1, 2))
    assert v1["update1"].finish == 471_291
    assert (v2["synthetic_backward2"].ready, v2["synthetic_backward2"].start) == (205_457, 246_429)
    assert (v2["synthetic_backward1"].start, v2["update1"].start) == (328_608, 410_787)


@st.composite
def task_lists(draw):
    tasks = []
    for n in range(draw(st.integers(1, 12))):
        after = draw(st.lists(st.sampled_from([task.name for task in tasks]))) if tasks else []
        tasks.append(
            Task(f"t{n}", draw(st.integers(1, 20)), draw(st.sampled_from("ab")), (*after,))
        )
    return tasks


@given(task_lists(), st.integers(1, 3), st.sampled_from([0, 5, 100]))
def test_no_task_starts_early_or_shares_a_unit(tasks, copies, patience):
    slots = schedule(tasks, {"a": copies}, patience=patience).slots
    assert slots.keys() == {task.name for task in tasks}
    for slot in slots.values():
        assert all(slots[name].finish <= slot.start for name in slot.task.after)
        assert slot.copy < (copies if slot.task.unit == "a" else 1)
    for a, b in combinations(slots.values(), 2):
        if (a.task.unit, a.copy) == (b.task.unit, b.copy):
            assert a.finish <= b.start or b.finish <= a.start


def test_pipelined_tasks_overlap():
    holds = (("front", 0, 10), ("back", 8, 14))
    assert schedule([Task(name, 14, "unit", holds=holds) for name in "ab"]).cycles == 24


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([Task("a", 1, "u", ("b",))], "'b', which is not a task"),
        ([Task("a", 1, "u", ("b",)), Task("b", 1, "u", ("a",))], "wait for each other"),
        ([Task("a", 1, "u")] * 2, "a name of its own"),
    ],
)
def test_impossible_task_lists(tasks, message):
    with pytest.raises(InputError, match=message):
        schedule(tasks)
