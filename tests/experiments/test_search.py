"""The search, against loaders whose speeds are known because they are formulas."""

from hypothesis import given
from hypothesis import strategies as st

from dlmagic.experiments.tune.search import Room, Search
from dlmagic.experiments.tune.trials import Setting, Trial, pick
from dlmagic.system import limits

GB = 1 << 30


def search(rate, cores=4, cpu_share=1.0, memory=64 * GB, shared=64 * GB, batch=1000, each_worker=0, budget=30):
    """`rate` takes the number of workers and the number of trials so far."""

    def measure(setting, warm_up):
        workers, busy = setting.workers, min(cores, max(1, setting.workers) * cpu_share)
        held = workers * (each_worker + setting.prefetch * batch)
        return Trial(*setting, rate(workers, len(run.trials)), 0.0, busy, held, batch, 1000, warm_up=warm_up)

    run = Search(measure, lambda: budget - len(run.trials), Room(cores, memory, shared, 32), each=1)
    run.run(Setting(0, 0))
    return run


@given(st.integers(2, 16))
def test_work_for_the_processor_gets_a_worker_for_each_core(cores):
    run = search(lambda workers, _: min(max(workers, 1), cores), cores)
    assert pick(run.trials).setting == (cores, 2)
    assert max(trial.workers for trial in run.trials) <= cores + 1


def test_waiting_goes_past_the_cores_until_it_stops_helping():
    assert pick(search(lambda workers, _: min(max(workers, 1), 12), cores=2, cpu_share=0.02).trials).setting == (12, 2)


def test_a_tie_goes_to_fewer_workers():
    assert pick(search(lambda workers, _: 100 + workers / 2).trials).setting == (0, 0)


def test_a_cache_that_warms_does_not_favour_what_was_measured_later():
    assert pick(search(lambda workers, trials: (100 - workers) * min(1, 0.1 + trials / 4)).trials).setting == (0, 0)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(3, 30))
def test_no_trial_exceeds_the_memory_the_shared_memory_or_the_budget(memory, shared, budget):
    sizes = {"memory": memory * GB, "shared": shared * GB, "batch": GB // 2, "each_worker": GB // 2}
    run = search(lambda workers, _: 1 + workers, cores=32, budget=budget, **sizes)
    assert len(run.trials) <= budget and pick(run.trials)
    for trial in run.trials:
        assert trial.memory <= memory * GB and trial.workers * trial.prefetch * trial.batch_bytes <= shared * GB


def test_a_setting_that_ever_failed_is_not_picked():
    trials = [Trial(0, 0, 1.0), Trial(2, 2, 9.0), Trial(2, 2, error="bus error")]
    assert pick(trials).setting == (0, 0)


def test_limits_come_from_the_control_group_and_its_parents(tmp_path):
    files = {
        "job/cpu.max": "50000 100000",
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": "9000",
        "job/step/memory.current": "5000",
        "job/step/memory.stat": "anon 4000\ninactive_file 1000",
        "cpu/old/cpu.cfs_quota_us": "100000",
        "cpu/old/cpu.cfs_period_us": "100000",
        "memory/old/memory.limit_in_bytes": "700",
        "memory/old/memory.usage_in_bytes": "200",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    new, old = "0::/job/step", "4:memory:/old\n1:cpu,cpuacct:/old"
    assert (limits.cores(tmp_path, new), limits.free_memory(tmp_path, new)) == (1, 5000)
    assert (limits.cores(tmp_path, old), limits.free_memory(tmp_path, old)) == (1, 500)
