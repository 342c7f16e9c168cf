"""Cutting of panels from a product image, and sewing them around a `DressForm`."""
