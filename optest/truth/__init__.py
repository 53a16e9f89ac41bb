"""What an op should return at a point, and how far it may be from that. docs/error-model.md explains the ideas.

expect         the only entry: it widens the allowance until the results pass or cannot
limits         every threshold, with its reason

A value
sources        the programs that may give it: the reference, its autodiff, a float64 kernel
derivative     one source's derivative, in either mode, confirmed by finite differences
measured       finite differences alone, where no source can be confirmed
surface        a function around a point, in flat coordinates
differences    the one stencil, and the choice of its step
bisection      holds a gradient to finite differences, down to the wrong element

An allowance
levels         how far each kind of step may be off, at each level
perturb        runs the reference again with that noise
allowance      the named terms of each element, and the limits on the RMS error and the signed mean

Excuses
kinks          the valid derivatives where a function is not smooth
close_calls    results that depend on a choice which a tie or rounding decides
extremes       what changes on NaN, infinities and the limits of a dtype
inexact        a reference's own error
"""
