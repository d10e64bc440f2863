"""From the user's inputs to each member's Gaussian: scaling, encoders and masked layers."""
