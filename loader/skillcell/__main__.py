import sys

from skillcell.cli.main import main

sys.exit(main())
