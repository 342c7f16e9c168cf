"""Options that several commands share. Values are passed as strings, and `Settings` validates them."""

from collections.abc import Callable

import click

from odpg_video.cli.terminal import PATH_TYPE

Command = Callable[..., None]


def _combine_parameters(*parameters: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate_command(command: Command) -> Command:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate_command


output_options = _combine_parameters(
    click.option(
        "-o",
        "--output",
        type=PATH_TYPE,
        metavar="OUT",
        help="Its suffix picks the format. [default: named after the inputs]",
    ),
    click.option("--overwrite", is_flag=True, help="Replace OUT if it exists."),
)
motion_options = _combine_parameters(
    click.option("--config", type=PATH_TYPE, metavar="YAML", help="Read settings from a file; options override it."),
    click.option("--start", metavar="TIME", help="Begin at this time in MOTION, as seconds or M:SS."),
    click.option("--end", metavar="TIME", help="Stop at this time in MOTION."),
    click.option("--fps", metavar="RATE", help="Frame rate. [default: MOTION's own timing]"),
    click.option("--mute", is_flag=True, default=None, help="Leave MOTION's audio out of the output."),
    click.option("--dancer", metavar="X,Y", help="Follow whoever is at this pixel of the first frame."),
    click.option("--pose", metavar="mediapipe|openpose", help="The tracker. [default: mediapipe]"),
)
garment_type_option = click.option(
    "--garment-type", metavar="TYPE", help="top, trousers, shorts, skirt, dress or outerwear. [default: from the photo]"
)
cloth_type_option = click.option(
    "--cloth-type", metavar="CLOTH", help="light, knit, woven or denim. [default: from the photo]"
)
render_options = _combine_parameters(
    motion_options,
    click.option("--size", metavar="H|WxH", help="A height, or a shape such as 1080x1920. [default: 768]"),
    garment_type_option,
    click.option("--garment-fit", metavar="FIT", help="slim, regular, loose or oversized. [default: from the photo]"),
    click.option("--length-scale", metavar="0.5..1.5", help="Multiply GARMENT's length. [default: 1]"),
    click.option("--tuck", metavar="in|out", help="Whether the top is tucked into the waistband. [default: out]"),
    cloth_type_option,
    click.option("--with", "with_", metavar="GARMENT", help="A second piece, such as trousers for a top."),
    click.option("--back", metavar="PHOTO", help="GARMENT's back. [default: its fabric, without the print]"),
    click.option(
        "--background", metavar="SCENE", help="keep, studio, transparent, a color or an image. [default: keep]"
    ),
    click.option("--interpolate", metavar="N", help="Multiply the frame rate by N."),
    click.option("--stride", metavar="N", help="Diffuse every Nth frame and fill in the rest."),
    click.option("--interpolator", metavar="avatar|flow|rife", help="How frames are filled in. [default: avatar]"),
    click.option("--rife-model", metavar="DIRECTORY", help="An ncnn RIFE v4 model, for --interpolator rife."),
    click.option("--compare", is_flag=True, default=None, help="Show the inputs and the skeleton beside the result."),
)
model_options = _combine_parameters(
    click.option(
        "--model",
        metavar="MODEL",
        help="A trained model's directory or hub name; or sd15, or a YAML file of its parts, for Stable Diffusion 1.5, "
        "which has never been run with its real weights. [default: the shipped one]",
    ),
    click.option("--strength", metavar="0..1", help="How far sd15 may depart from the draft. [default: 0.35]"),
    click.option("--device", metavar="cuda|mps|cpu", help="Where the model runs. [default: the first available]"),
    click.option("--seed", metavar="N", help="Picks the noise that all frames share. [default: 0]"),
    click.option("--quality", metavar="fast|standard|best", help="Trades detail for time. [default: standard]"),
    click.option("--steps", metavar="N", help="Diffusion steps. [default: the model's, at that quality]"),
    click.option(
        "--guidance", metavar="P,A,G", help="Weights of the pose, appearance and garment. [default: the model's]"
    ),
)
input_arguments = _combine_parameters(
    click.argument("person", type=PATH_TYPE),
    click.argument("garment"),
    click.argument("motion", type=PATH_TYPE),
    output_options,
)
