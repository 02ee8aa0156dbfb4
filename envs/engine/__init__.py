"""Private: how the simulator lays out its data and runs its step, so that XLA makes both fast."""
