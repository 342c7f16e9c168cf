"""Quality metrics and reports for image-generating models and for videos."""
