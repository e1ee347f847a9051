import { join } from 'node:path';
import { Module } from '@nestjs/common';
import { RabbitModule } from 'nestjs-warren';
import { OnCallModule } from './on-call/on-call.module.js';
import { ShopModule } from './shop.module.js';

@Module({
  imports: [
    RabbitModule.forRoot({ file: join(import.meta.dirname, '../rabbit.yaml'), config: { control: true } }),
    ShopModule,
    OnCallModule,
  ],
})
export class AppModule {}
