"""Print the speed-up over each peer, in CPU time on one core."""

import os

import click

SINGLE_THREAD_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
    "PJRT_NPROC": "1",
}
PARTS = ("commands", "nine", "release", "r", "python")


def format_duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:5.1f} {unit:2}"


def print_ratios(ratios):
    for row in ratios:
        ratio = row.peer_seconds / row.project_seconds
        verdict = (
            "WORSE RESULT" if not row.is_accurate else "met" if ratio >= row.target else "MISSED"
        )
        peer_time, project_time = map(format_duration, (row.peer_seconds, row.project_seconds))
        times = f"peer {peer_time}  project {project_time}"
        print(
            f"{row.task:44}{times} {ratio:5.1f}× ({row.target}× {verdict})  {row.quality}",
            flush=True,
        )


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts):
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # must precede the libraries' imports
    parts = parts or PARTS
    # First, because a child process inherits its parent's peak memory usage.
    if "commands" in parts:
        from benchmarks import commands

        for measure, value, target in commands.measure_commands():
            print(f"{measure:44}{value:7.2f} ({target})", flush=True)
    if "nine" in parts or "release" in parts:
        from benchmarks import against_first_release

        print_ratios(against_first_release.measure_nine_designs() if "nine" in parts else [])
        print_ratios(against_first_release.measure_ratios() if "release" in parts else [])
    if "r" in parts:
        from benchmarks import against_r

        if against_r.has_r():
            print_ratios(against_r.measure_ratios())
        else:
            print("R's peers are skipped: install r-cran-{survival,nnet,mgcv,glmnet}.")
    if "python" in parts:
        from benchmarks import against_python

        print_ratios(against_python.measure_ratios())


if __name__ == "__main__":
    main()
