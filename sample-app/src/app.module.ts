import { join } from 'node:path';
import { Module } from '@nestjs/common';
import { RabbitModule } from 'nestjs-warren';
import { ShopModule } from './shop.module.js';

@Module({
  imports: [RabbitModule.forRoot({ file: join(import.meta.dirname, '../rabbit.yaml') }), ShopModule],
})
export class AppModule {}
