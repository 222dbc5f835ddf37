#!/bin/sh
# What a pod of the shop runs. It answers with its address and its RELEASE. The release `bad` is ready, and answers 500.
cd /tmp || exit
# As any server must, it serves for a moment after SIGTERM, and finishes its requests.
trap 'sleep 3; while [ -s busy ]; do sleep 0.2; done; sleep 0.2; exit' TERM
# Slow to start, so that a move which does not wait shows.
sleep 6

mkdir cgi-bin
cat >cgi-bin/long <<'END'
#!/bin/sh
echo yes >/tmp/busy
: >/tmp/finish
printf 'Content-Type: text/plain\r\n\r\n'
hostname
until [ -s /tmp/finish ]; do echo working && sleep 0.5; done
echo finished
: >/tmp/busy
END
cat >cgi-bin/index.cgi <<'END'
#!/bin/sh
printf 'Status: 500 Broken\r\nContent-Length: 0\r\n\r\n'
END
chmod +x cgi-bin/*
[ "$RELEASE" = bad ] || echo "$(hostname -i) $RELEASE" >index.html
: >ready
httpd -f -p 8080 -h /tmp &
wait
