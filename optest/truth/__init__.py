"""What an op should return at a point, and how far each element may be from that.

truth          chooses among the ways below, and offers ever closer looks
sources        the programs that may give the truth: the reference, its autodiff, a float64 kernel
gradient       one source's gradient, verified by numeric slopes
tangent        the same for forward mode, with `measured` as its last resort
extremes       what changes on NaN, infinities and the limits of a dtype
rounding       each element's allowance, with its `floors` and the limit on a `bias`
glance         narrower allowances that cost far less, for large and float64 results
looks          the smooth pieces that meet at a point
kinks          the valid gradients where a function is not smooth
own_choice     what a chosen subgradient demands of order 2
tied_indices   the valid indices where values are tied
updates        what a written argument of a finer dtype is allowed
inexact        the reference's own error
slopes_alone   the last resort, where no source can be verified
numeric/       numeric slopes, on plain vectors
"""
