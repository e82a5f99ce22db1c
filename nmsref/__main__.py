from nmsref.cli import main

main()
