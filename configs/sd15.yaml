# The defaults of `--model sd15`. To override them, edit a copy:  odpg-video render ... --model my-sd15.yaml
# It has never been run with the real weights. See docs/sd15.md.

# Each component is a path relative to this file, or owner/name[/path] on the Hugging Face Hub.
base: stable-diffusion-v1-5/stable-diffusion-v1-5  # contains unet/, vae/, text_encoder/, tokenizer/ and scheduler/
controlnet: lllyasviel/control_v11p_sd15_openpose
ip_adapter: h94/IP-Adapter/models/ip-adapter-plus_sd15.safetensors
image_encoder: h94/IP-Adapter/models/image_encoder
safety_checker: stable-diffusion-v1-5/stable-diffusion-v1-5  # contains safety_checker/ and feature_extractor/
# vae: owner/name  # overrides the base's VAE

scheduler: unipc  # or dpm, ddim, euler or lcm
steps: 20  # the schedule length; steps × strength are run
strength: 0.35  # 0 keeps the draft, and 1 starts from pure noise
pose_scale: 0.8
garment_scale: 1.0
guidance_scale: 7.5  # 1 disables guidance, which halves the work
prompt: best quality, high quality
negative_prompt: monochrome, lowres, bad anatomy, worst quality, low quality

# For few-step sampling, add this LoRA, and set scheduler to lcm, steps to 8 and guidance_scale to 1.
# lora: latent-consistency/lcm-lora-sdv1-5/pytorch_lora_weights.safetensors
# lora_scale: 1.0
