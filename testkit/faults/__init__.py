"""Fault drills on a multi-node installation on loopback. docs/deploying.md describes them."""
