"""The source body and the detail maps that `pipelines.assets.bake_template` uses."""
