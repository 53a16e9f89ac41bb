"""What the evidence on extreme values shares."""

# In float32, the square of the first overflows, and so does twice the second.
ROOT, HUGE = 2.0**65, 1.5 * 2.0**127


def single(on, function, *inputs, **options):
    """The first result in float32."""
    return on(function, *inputs, dtype="float32", **options)[0]
