"""The pieces of a topology. Each draws its options from the seed, and knows what it has to produce."""
