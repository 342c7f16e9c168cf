"""`--model sd15`: Stable Diffusion 1.5, an OpenPose ControlNet and IP-Adapter Plus, through diffusers."""
