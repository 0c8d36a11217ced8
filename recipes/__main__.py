from samerun.__main__ import main

main()
