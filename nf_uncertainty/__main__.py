from nf_uncertainty.cli import main

main()
