"""What is done at a user's cache that a differentiated value meets.

A stored result has the right value, but the derivative of whatever it was computed from: none, if an earlier call
stored it. So a hit stands only if `provenance` shows that this is what is being asked for again. Any other is turned
into a miss, or refused. `seen` is what one derivative call has found out so far.
"""
