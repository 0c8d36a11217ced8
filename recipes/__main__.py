from recipes.cli import main

main(prog_name="samerun")
