import sys

from routegym.cli import main

sys.exit(main())
