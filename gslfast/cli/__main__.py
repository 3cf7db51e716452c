from gslfast.cli import main

raise SystemExit(main())
