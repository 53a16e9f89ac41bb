"""What an op should return at a point, and how far it may be from that. docs/error-model.md explains the ideas.

expect        the only entry: it widens the allowance until the results pass or cannot
limits        every threshold, with its reason

sources       the programs that may give a value: the reference, its autodiff, a float64 kernel
derivative    one source's derivative, in either mode; `measured` is for where none can be confirmed
differences   the one stencil, on a `surface`; `bisection` holds a gradient to it, down to the wrong element

allowance     the named terms of each element, and the limits on the RMS error and the signed mean
perturb       runs the reference again with noise, as strong as `levels` says for each kind of step

kinks         the valid derivatives where a function is not smooth
close_calls   results that depend on a choice which a tie or rounding decides
extremes      what changes on NaN, infinities and the limits of a dtype
inexact       a reference's own error
"""
