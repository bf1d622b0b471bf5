from pushtrace.cli import main

main()
