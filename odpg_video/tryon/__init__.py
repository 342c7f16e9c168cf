"""One render: input loading, orchestration, keyframe propagation and the comparison view."""
