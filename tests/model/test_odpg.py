"""The ODPG network, its sampler and its config validation, on tiny random models."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from diffusers.models.attention_processor import Attention
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from odpg_video.model.attention import BiasedQueryProcessor
from odpg_video.model.conditions import FrameConditioning, warp_query_bias
from odpg_video.model.config import Guidance, ModelConfig
from odpg_video.model.layer_fusion import fuse_upsampling_layers
from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import (
    FULLY_CONDITIONED_BRANCH,
    GuidedDDIMSampler,
    compute_branch_weights,
    make_scheduler,
    sample_initial_noise,
    sample_outputs,
)
from tests.support.tiny_model import TINY_MODEL_SETTINGS, TINY_PAPER_MODEL_SETTINGS, build_randomized_model

# The paper's architecture with fewer channels: latents, no draft, attention on three levels, noise prediction.
PAPER_ARCHITECTURE_SETTINGS = TINY_MODEL_SETTINGS | {
    "height": 16,
    "width": 16,
    "channels": 4,
    "draft_channels": 0,
    "patch": 1,
    "unet": TINY_MODEL_SETTINGS["unet"]
    | {"widths": [8, 16, 24, 24], "attention_levels": [0, 1, 2], "layers": 2, "input_kernel": 3},
    "swin": TINY_MODEL_SETTINGS["swin"] | {"normalise": False},
    "appearance": {"widths": [8, 8, 8], "blocks": 1, "head_width": 8},
    "pose": {"patch": 4, "levels": 3},
    "diffusion": {"prediction": "epsilon", "betas": "scaled_linear", "spacing": "leading", "steps": 2},
}


@pytest.fixture(scope="module", params=[TINY_MODEL_SETTINGS, PAPER_ARCHITECTURE_SETTINGS], ids=["compact", "paper"])
def model(request):
    return build_randomized_model(request.param)


def make_features(config, seed):
    """Return random Swin features with batch size 1."""
    torch.manual_seed(seed)
    sides = [config.swin.picture_size // (4 << stage) for stage in range(4)]
    return {
        stage: torch.randn(1, config.swin.channels[stage], sides[stage], sides[stage]) for stage in config.swin_stages
    }


def make_frame_conditioning(config, pose_seed=0):
    """Return random conditioning for two frames, of which only the pose map depends on `pose_seed`."""
    torch.manual_seed(pose_seed)
    pose_map = torch.rand(2, 21, *(side * config.pose.patch for side in config.grid_shape))
    if not config.draft_channels:
        return FrameConditioning(pose_map)
    torch.manual_seed(100)
    return FrameConditioning(
        pose_map, torch.rand(2, 12, config.height, config.width), *torch.rand(2, 2, 3, *config.grid_shape)
    )


def generate_outputs(
    model, person_seed=1, garment_seed=2, pose_seed=3, noise_seed=0, cache_key_values=True, guidance=None
):
    """Sample two frames from random inputs. A `garment_seed` of None means no garment."""
    config = model.config
    person = make_features(config, person_seed)
    garment = garment_seed and make_features(config, garment_seed)
    reference = model.encode_references(person, garment, cache_key_values=cache_key_values)
    diffusion_config = config.diffusion.model_copy(update={"guidance": guidance or Guidance()})
    frame_conditioning = make_frame_conditioning(config, pose_seed)
    noise = sample_initial_noise(config, noise_seed)
    return sample_outputs(model, reference, frame_conditioning, noise, diffusion_config)


def test_biased_query_attention_matches_paper_formula():
    torch.manual_seed(0)
    layer = Attention(query_dim=12, cross_attention_dim=5, heads=3, dim_head=4, processor=BiasedQueryProcessor("a"))
    x = torch.randn(7, 12)
    tokens = torch.randn(4, 5)
    bias = torch.randn(7, 12)
    query = x @ layer.to_q.weight.T + bias
    key = tokens @ layer.to_k.weight.T
    value = tokens @ layer.to_v.weight.T
    head_slices = [slice(start, start + 4) for start in (0, 4, 8)]
    head_outputs = [(query[:, head] @ key[:, head].T / 4**0.5).softmax(1) @ value[:, head] for head in head_slices]
    expected = torch.cat(head_outputs, 1) @ layer.to_out[0].weight.T + layer.to_out[0].bias
    actual = layer(x[None], tokens[None], query_biases={"a": bias[None], "b": 9 * bias[None]}, key_values={})
    torch.testing.assert_close(actual[0], expected)


@pytest.mark.parametrize("guidance", [Guidance(), Guidance(pose=2, full=0, appearance=1.5, garment=3)])
def test_key_value_cache_matches_recomputation(model, guidance):
    cached = generate_outputs(model, cache_key_values=True, guidance=guidance)
    recomputed = generate_outputs(model, cache_key_values=False, guidance=guidance)
    torch.testing.assert_close(cached, recomputed, atol=1e-4, rtol=1e-4)


def test_key_value_cache_skips_key_projection(model):
    config = model.config
    reference = model.encode_references(make_features(config, 1), make_features(config, 2))
    frame_conditioning = make_frame_conditioning(config)
    noise = sample_initial_noise(config, 0)
    calls = []
    hooks = [layer.to_k.register_forward_hook(lambda *_: calls.append(1)) for layer in model.cross_attentions.values()]
    sample_outputs(model, reference, frame_conditioning, noise, config.diffusion)
    assert not calls
    uncached_reference = replace(reference, key_values={}, null_key_values={})
    sample_outputs(model, uncached_reference, frame_conditioning, noise, config.diffusion)
    assert len(calls) == len(hooks) * config.diffusion.steps
    for hook in hooks:
        hook.remove()


def test_sampler_is_deterministic_for_same_seed(model):
    assert torch.equal(generate_outputs(model, noise_seed=5), generate_outputs(model, noise_seed=5))


@pytest.mark.parametrize(
    "overrides", [{"person_seed": 9}, {"garment_seed": 9}, {"garment_seed": None}, {"pose_seed": 9}, {"noise_seed": 9}]
)
def test_sampler_output_depends_on_every_input(model, overrides):
    assert (generate_outputs(model, **overrides) - generate_outputs(model)).abs().max() > 1e-4


@pytest.mark.parametrize("dropped_index", range(3))
def test_forward_ignores_dropped_condition(model, dropped_index):
    config = model.config
    condition_mask = (torch.arange(3) != dropped_index).expand(2, 3)
    noisy_latents = sample_initial_noise(config, 0).expand(2, -1, -1, -1)

    def run_model(pose_seed, person_seed, garment_seed):
        person = make_features(config, person_seed)
        garment = make_features(config, garment_seed)
        frame_conditioning = make_frame_conditioning(config, pose_seed)
        return model(noisy_latents, torch.tensor(500), person, garment, frame_conditioning, condition_mask)

    assert torch.equal(run_model(1, 1, 1), run_model(*(2 if index == dropped_index else 1 for index in range(3))))


@pytest.mark.parametrize("should_batch_branches", [False, True])
def test_sampler_matches_cumulative_guidance_formula(model, should_batch_branches):
    config = model.config
    one_step_config = config.diffusion.model_copy(update={"steps": 1})
    reference = model.encode_references(make_features(config, 1), make_features(config, 2))
    conditioning = model.encode_conditioning(reference, make_frame_conditioning(config))
    noise = sample_initial_noise(config, 0)
    noisy_latents = noise.repeat(2, 1, 1, 1)
    scheduler = make_scheduler(one_step_config)
    timestep = scheduler.timesteps[0]
    # The subscripts of the formula in `compute_branch_weights`.
    u, p, s, g, f = (
        model.run_unet(
            noisy_latents, timestep, model.build_unet_inputs(conditioning, torch.tensor([[branch, branch]]).bool())
        )
        for branch in [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 0, 1), (1, 1, 1)]
    )
    for guidance, expected_prediction in [
        (Guidance(), f),
        (Guidance(pose=0, full=0), u),
        (Guidance(pose=2, full=3), u + 2 * (p - u) + 3 * (f - p)),
        (Guidance(pose=2, full=0, appearance=3, garment=4), u + 2 * (p - u) + 3 * (s - p) + 4 * (g - p)),
    ]:
        diffusion_config = one_step_config.model_copy(update={"guidance": guidance})
        sampler = GuidedDDIMSampler(model, reference, noise, diffusion_config, should_batch_branches)
        expected = scheduler.step(expected_prediction, timestep, noisy_latents).prev_sample
        torch.testing.assert_close(sampler(make_frame_conditioning(config)), expected, atol=1e-4, rtol=1e-4)


def test_sampler_without_draft_runs_first_unconditional_pass_once_per_clip():
    model = build_randomized_model(PAPER_ARCHITECTURE_SETTINGS)
    config = model.config
    diffusion_config = config.diffusion.model_copy(update={"guidance": Guidance(pose=2, full=2)})
    unet_batch_sizes = []
    model.unet.register_forward_pre_hook(lambda _, inputs: unet_batch_sizes.append(len(inputs[0])))
    reference = model.encode_references(make_features(config, 1), make_features(config, 2))
    noise = sample_initial_noise(config, 0)
    sampler = GuidedDDIMSampler(model, reference, noise, diffusion_config, should_batch_branches=True)
    sampler(make_frame_conditioning(config, 1))
    sampler(make_frame_conditioning(config, 2))
    assert unet_batch_sizes == [1, 2, 4, 2, 4]


def test_fuse_upsampling_layers_preserves_output(model):
    fused_model = deepcopy(model)
    fuse_upsampling_layers(fused_model)
    assert any(isinstance(module, torch.nn.ConvTranspose2d) for module in fused_model.modules())
    torch.testing.assert_close(generate_outputs(fused_model), generate_outputs(model), atol=1e-4, rtol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.builds(Guidance, **dict.fromkeys(Guidance.model_fields, st.floats(-10, 10))))
def test_branch_weights_sum_to_one(guidance):
    assert sum(compute_branch_weights(guidance).values()) == pytest.approx(1)


def test_branch_weights_omit_zero_weight_branches():
    assert list(compute_branch_weights(Guidance())) == [FULLY_CONDITIONED_BRANCH]
    assert len(compute_branch_weights(Guidance(pose=2, full=2))) == 2


def test_paper_architecture_has_published_layer_counts_and_timesteps():
    config = ModelConfig(**PAPER_ARCHITECTURE_SETTINGS)
    model = ODPG(config)
    assert (len(model.cross_attentions), len(model.appearance_encoder)) == (16, 9)
    assert make_scheduler(config.diffusion.model_copy(update={"steps": 50})).timesteps.tolist() == [*range(981, 0, -20)]


def test_forward_shares_reference_pair_across_consecutive_frames():
    model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS)
    reference_images = torch.randn(2, 2, 3, 32, 32)
    noisy_latents = torch.randn(4, 4, 8, 8)
    frame_conditioning = FrameConditioning(torch.rand(4, 21, 16, 16))
    shared_output, repeated_output = (
        model(noisy_latents, torch.tensor(500), *images, frame_conditioning, torch.ones(4, 3, dtype=torch.bool))
        for images in (reference_images, reference_images.repeat_interleave(2, dim=1))
    )
    torch.testing.assert_close(shared_output, repeated_output)


def test_appearance_scales_multiply_query_biases():
    scaled_settings = TINY_PAPER_MODEL_SETTINGS | {
        "appearance": TINY_PAPER_MODEL_SETTINGS["appearance"] | {"person_scale": 2, "garment_scale": 0}
    }
    reference_images = torch.linspace(-1, 1, 6144).view(2, 1, 3, 32, 32)
    default_reference = build_randomized_model(TINY_PAPER_MODEL_SETTINGS).encode_references(*reference_images)
    scaled_reference = build_randomized_model(scaled_settings).encode_references(*reference_images)
    for name, bias in default_reference.person_biases.items():
        assert bias.any() and scaled_reference.person_biases[name].equal(2 * bias)
        assert default_reference.garment_biases[name].any() and not scaled_reference.garment_biases[name].any()


def test_warp_query_bias_samples_at_surface_coordinates():
    bias = torch.arange(4.0).view(1, 1, 2, 2)
    # Three cells: the reference image's bottom right, its top right at half coverage, and outside the avatar.
    surface_map = torch.tensor([[0.5, 0.25, 0], [0.5, -0.25, 0], [1, 0.5, 0]]).view(1, 3, 1, 3)
    assert warp_query_bias(bias, surface_map, (1, 3)).flatten().tolist() == [3, 0.5, 0]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"height": 72}, "multiples of 16"),
        ({"unet": TINY_MODEL_SETTINGS["unet"] | {"attention_levels": [1, 3]}}, "levels from 0 to 2"),
        ({"unet": TINY_MODEL_SETTINGS["unet"] | {"heads": 5}}, "multiple of heads"),
        ({"unet": TINY_MODEL_SETTINGS["unet"] | {"input_kernel": 2}}, "odd"),
        ({"appearance": TINY_MODEL_SETTINGS["appearance"] | {"widths": [8]}}, "one width for each"),
        ({"pose": {"patch": 1, "levels": 4}}, "pose.levels"),
        ({"vae": TINY_PAPER_MODEL_SETTINGS["vae"], "height": 64, "width": 64}, "need output: picture"),
        ({"output": "picture"}, "channels must be 3"),
        ({"swin": TINY_MODEL_SETTINGS["swin"] | {"name": ""}}, "either name or trained"),
        ({"swin": TINY_PAPER_MODEL_SETTINGS["swin"] | {"channels": [4, 8, 16, 30]}}, "must double"),
    ],
)
def test_model_config_rejects_inconsistent_values(overrides, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        ModelConfig(**TINY_MODEL_SETTINGS | overrides)
