"""Entity latents (Ferrando et al. 2024): SAE latents that tell known entities from unknown ones, and their effects."""
