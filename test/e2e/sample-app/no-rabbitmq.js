// When preloaded, this file hides every RabbitMQ from the launcher, and every program that could install one.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';

const { existsSync } = fs;
fs.existsSync = (path) => !/(rabbitmq-server|rabbitmqctl|micromamba|apt-get)$/.test(path) && existsSync(path);
syncBuiltinESMExports();
