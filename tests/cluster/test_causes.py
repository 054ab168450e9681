import pytest

from refusal_ray.cluster.causes import read_logs, remedy, root_cause

LOOK_ABOVE = "RuntimeError: Engine core initialization failed. See root cause above."
LOG = """\
(EngineCore pid=7) WARNING 01-31 12:00:00 [import_utils.py:9] ImportError: an optional kernel
(Worker_TP0 pid=8) ERROR 01-31 12:00:01 [executor.py:9] Traceback (most recent call last):
(Worker_TP0 pid=8) ERROR 01-31 12:00:01 [executor.py:9]     raise ValueError(
(Worker_TP0 pid=8) ERROR 01-31 12:00:01 [executor.py:9] torch.OutOfMemoryError: CUDA out of memory.
(Worker_TP1 pid=9) ERROR 01-31 12:00:01 [executor.py:9] torch.OutOfMemoryError: CUDA out of memory.
(EngineCore pid=7) Exception: WorkerProc initialization failed. See stack trace for root cause.
"""


def test_the_root_cause_is_the_error_that_points_nowhere_else():
    assert root_cause(LOOK_ABOVE, LOG) == "OutOfMemoryError: CUDA out of memory."
    assert root_cause("EngineDied: ", LOG) == root_cause(LOOK_ABOVE, LOG)
    assert root_cause("ValueError: our own", LOG) == "ValueError: our own"
    assert root_cause(LOOK_ABOVE, "Killed") == LOOK_ABOVE


def test_a_log_is_read_from_where_the_load_began_and_without_colours(tmp_path):
    (tmp_path / "log").write_text("before\x1b[0;36mafter\x1b[0m")
    assert read_logs([(str(tmp_path / "log"), 6)]) == "after"


@pytest.mark.parametrize(
    ("cause", "setting"),
    [
        ("OutOfMemoryError: CUDA out of memory.", "judge.tensor_parallel"),
        ("CUDA out of memory occurred when warming up sampler", "judge.engine_args.max_num_seqs"),
        ("ValueError: Free memory on device cuda:0", "judge.engine_args.gpu_memory_utilization"),
        ("RuntimeError: DeepGEMM backend is unavailable", "CUDA_HOME"),
        ("RuntimeError: VLLM batch_invariant mode is not", "judge.needs.ordinary_kernels"),
        ("OSError: [Errno 28] No space left on device", "HF_HOME"),
        ("ValueError: The memory that is free holds a context of 48", "sweep.max_tokens"),
        ("RuntimeError: NaNs detected in logits", "judge.engine_args.dtype"),
        ("KeyError: 'anything else'", "judge.engine_args"),
    ],
)
def test_a_cause_gets_its_setting(cause, setting):
    assert setting in remedy("judge", cause)
