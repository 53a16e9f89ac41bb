"""No other checker takes all of these routes, so this part has no comparison."""

PEERS = ()
