"""Many runs from one conf. docs/sweeps.md describes them."""
