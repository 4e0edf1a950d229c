"""From a validated problem to launches: specs, the kernel registry, plans and the tuner."""
