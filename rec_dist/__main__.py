from rec_dist.cli.main import main

main()
