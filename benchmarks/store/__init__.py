"""What the state file costs a request, and how quick its look-ups stay when it is large."""
