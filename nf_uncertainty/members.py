"""`Members`, under the short name that examples use."""

from nf_uncertainty.distributions.members import Members

__all__ = ["Members"]
