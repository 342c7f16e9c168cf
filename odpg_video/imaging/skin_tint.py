"""How a shadow tints skin. Subsurface scattering attenuates the red channel least.

The three stages that shade skin were tuned separately, and so have different values.
"""

import numpy as np

# RGB factors of the darkening `1 - gain` in the draft's lighting.
SKIN_SHADING_RGB_WEIGHTS = (1.0, 1.25, 1.38)
# RGB exponents of the occlusion that is baked into synthesized skin textures.
SKIN_SHADING_EXPONENTS = np.array([0.8, 1.05, 1.15], np.float32)
# RGB exponents of the shadow gain in the refiner's light map.
SKIN_RELIGHTING_EXPONENTS = (0.8, 1, 1.1)
