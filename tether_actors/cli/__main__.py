from tether_actors.cli import main

main()
