# Example settings:  odpg-video render samples/person.jpg samples/shirt.jpg samples/dance.mp4 --config configs/render.yaml
# Any option of docs/options.md can be set here, and the command line overrides it. Paths are relative to this file.
size: 720x1280  # a height alone keeps the photo's aspect ratio
background: studio  # or keep, transparent, a color such as "#ffe4c4", or an image
start: 0
end: 0:04
interpolate: 2
seed: 0
# with: trousers.jpg
# back: shirt-back.jpg
# garment-type: top
