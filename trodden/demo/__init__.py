"""A simulated tool library, a scripted agent that uses it, and the `demo` bank seeded from the agent's runs."""
