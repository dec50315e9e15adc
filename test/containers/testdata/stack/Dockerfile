FROM files.example.com/debian:1
RUN echo 'deb [trusted=yes] https://files.example.com/packages ./' >/etc/apt/sources.list \
 && apt-get update --error-on=any && apt-get install -y greet && apt-get clean
COPY serve.py /usr/local/bin/
USER nobody
CMD ["python3", "/usr/local/bin/serve.py"]
