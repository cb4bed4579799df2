"""Audio verification: `alignment` measures, `state_machine` decides, `verifier` connects them."""
