import sys

from flair_ranker.cli.main import main

sys.exit(main())
