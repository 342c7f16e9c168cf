"""Print the tables of docs/benchmarks.md. Run it on an idle machine.

PARTS are films, stages, others, compact and paper. The default is all except paper, which needs about 7 GB of memory.
"""

import click

from pipelines.benchmark import diffusion, end_to_end, other_commands, stages
from pipelines.benchmark.harness import create_temporary_workspace, print_table_header, print_table_row

BENCHMARK_NAMES = ("films", "stages", "others", "compact", "paper")
DIFFUSION_FRAME_COUNTS = {"compact": 24, "paper": 2}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(BENCHMARK_NAMES))
@click.option("--height", "heights", type=int, multiple=True, default=(512, 768, 1080), show_default=True)
@click.option(
    "--frames",
    "frame_count",
    type=click.IntRange(2 * end_to_end.SHORT_CLIP_FRAMES),
    default=156,
    show_default=True,
    help="Frame count of the long clip.",
)
@click.option("--device", help="For compact and paper. Defaults to the device that `render` selects.")
def main(parts: tuple[str, ...], heights: tuple[int, ...], frame_count: int, device: str | None) -> None:
    for benchmark_name in parts or BENCHMARK_NAMES[:-1]:
        with create_temporary_workspace() as directory:
            if benchmark_name == "films":
                end_to_end.benchmark_end_to_end(directory, heights, frame_count)
            elif benchmark_name == "stages":
                stages.benchmark_stages(directory, heights)
            elif benchmark_name == "others":
                other_commands.benchmark_other_commands(directory)
            else:
                print_table_header(benchmark_name.capitalize(), "Value")
                for name, value in diffusion.benchmark_diffusion(
                    benchmark_name, DIFFUSION_FRAME_COUNTS[benchmark_name], device
                ).items():
                    print_table_row(name, f"{value:.3g}")


if __name__ == "__main__":
    main()
