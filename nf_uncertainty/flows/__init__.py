"""The learned, nonlinear part of a flow: modules that turn inputs into a `Bijection`."""
